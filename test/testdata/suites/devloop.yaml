scenarios:
  - {go: ./test/e2e/specs}
  - {go: ./test/e2e/plain, env: {SUITE_NAMESPACE: $(DEVLOOP_NAMESPACE)}, args: [-credentials=$(KUBECONFIG)]}
  - {go: ./test/e2e/world}
  - {chainsaw: test/e2e/chainsaw}
  - {kuttl: test/e2e/kuttl}
  - name: script
    command: [sh, test/script.sh]
    setup: [sh, test/setup.sh]
    teardown: [sh, -c, 'rm -f bin/phase && echo teardown >>"$JOURNAL"']
