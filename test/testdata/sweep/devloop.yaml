scenarios:
  - {go: ./test/planted}
  - {name: script, command: [sh, test/member.sh]}
  - {name: broken, command: [sh, -c, "echo out of order; exit 1"]}
