apiVersion: suites.test/v1
kind: Widget
metadata: {name: one}
