---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: etcds.etcd.devloop.dev
spec:
  group: etcd.devloop.dev
  names:
    kind: Etcd
    listKind: EtcdList
    plural: etcds
    singular: etcd
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.members
      name: Members
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Reconciled")].message
      name: Spec
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Etcd is an etcd cluster.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: EtcdSpec is the cluster that is wanted.
            properties:
              backup:
                description: Backup says where snapshots go, and how often.
                properties:
                  periodSeconds:
                    default: 3600
                    description: PeriodSeconds is the time between the leader's snapshots.
                    format: int32
                    minimum: 1
                    type: integer
                  store:
                    description: Store is a place for one cluster's snapshots.
                    properties:
                      local:
                        description: LocalStore is a volume, which every member must
                          be able to mount.
                        properties:
                          claimName:
                            type: string
                        required:
                        - claimName
                        type: object
                      s3:
                        description: S3Store is a bucket that exists.
                        properties:
                          secretName:
                            description: SecretName names a Secret with the keys accessKey
                              and secretKey.
                            type: string
                          url:
                            description: URL is the server and the bucket, as in https://s3.example.com/backups.
                            pattern: ^https?://[^/]+/[^/]+$
                            type: string
                        required:
                        - secretName
                        - url
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: exactly one of the fields in [local s3] must be set
                      rule: (has(self.local)?1:0)+(has(self.s3)?1:0) == 1
                required:
                - store
                type: object
              compactAfter:
                description: CompactAfter is the number of revisions after which a
                  Job compacts the history. 0 is never.
                format: int64
                minimum: 0
                type: integer
              quota:
                anyOf:
                - type: integer
                - type: string
                description: Quota limits the size of the database. The default is
                  etcd's.
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
              replicas:
                description: Replicas is the number of members. 0 hibernates the cluster,
                  which keeps its volumes.
                enum:
                - 0
                - 1
                - 3
                format: int32
                type: integer
              restoreFrom:
                description: RestoreFrom gives a new cluster the data of the latest
                  snapshot there.
                properties:
                  local:
                    description: LocalStore is a volume, which every member must be
                      able to mount.
                    properties:
                      claimName:
                        type: string
                    required:
                    - claimName
                    type: object
                  s3:
                    description: S3Store is a bucket that exists.
                    properties:
                      secretName:
                        description: SecretName names a Secret with the keys accessKey
                          and secretKey.
                        type: string
                      url:
                        description: URL is the server and the bucket, as in https://s3.example.com/backups.
                        pattern: ^https?://[^/]+/[^/]+$
                        type: string
                    required:
                    - secretName
                    - url
                    type: object
                type: object
                x-kubernetes-validations:
                - message: exactly one of the fields in [local s3] must be set
                  rule: (has(self.local)?1:0)+(has(self.s3)?1:0) == 1
              tls:
                description: |-
                  TLS names Secrets with tls.crt, tls.key and ca.crt, for both serving and dialling. A port with
                  none is plain.
                properties:
                  backup:
                    type: string
                  client:
                    type: string
                  peer:
                    description: Peer can be switched on or off only while there is
                      one member.
                    type: string
                type: object
            required:
            - replicas
            type: object
          status:
            description: EtcdStatus is the cluster as last seen.
            properties:
              appliedGeneration:
                description: AppliedGeneration is the latest one that was applied
                  in full.
                format: int64
                type: integer
              availableImage:
                type: string
              compactedRevision:
                format: int64
                type: integer
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              image:
                description: Image is the members' image, and AvailableImage the one
                  that the next reconcile gives them.
                type: string
              members:
                description: Members and Revision are etcd's own answers.
                format: int32
                type: integer
              revision:
                format: int64
                type: integer
              startup:
                description: Startup is how long the cluster took to be ready for
                  the first time.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
