- op: add
  path: /spec/conversion
  value:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig:
        service: {namespace: appliance-system, name: appliance-webhook-service, path: /convert}
# v1beta1 has another schema, so it is served only together with its conversion.
- {op: test, path: /spec/versions/1/name, value: v1beta1}
- {op: replace, path: /spec/versions/1/served, value: true}
