profiles:
  polite: {env: {GREETING: good day}}
scenarios:
  - {go: ./test/library}
  - {go: ./test/plain, tags: [plain], env: {WORD: configured, KUBECONFIG: /nowhere}}
  - {name: smoke, command: [sh, test/smoke.sh], labels: [outside]}
  - {name: hang, command: [sh, test/hang.sh], timeout: 8s}
  - {name: patient, command: [sh, test/hang.sh]}
  - {name: until-told, command: [sh, -c, "until test -e told; do sleep 0.05; done"], timeout: 3s}
