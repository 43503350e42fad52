- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --webhook-cert-path=/etc/webhook/certs
- op: add
  path: /spec/template/spec/containers/0/ports/-
  value: {name: webhook-server, containerPort: 9443, protocol: TCP}
- op: add
  path: /spec/template/spec/containers/0/volumeMounts
  value:
    - {name: webhook-certs, mountPath: /etc/webhook/certs, readOnly: true}
- op: add
  path: /spec/template/spec/volumes
  value:
    - name: webhook-certs
      secret: {secretName: webhook-server-cert}
