apiVersion: demo.devloop.dev/v1alpha1
kind: Appliance
metadata:
  name: sample
spec:
  size: medium
  components:
    dashboard:
      enabled: true
    metrics:
      enabled: false
    backup:
      enabled: true
      schedule: "0 2 * * *"
