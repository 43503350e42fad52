generate: [{watch: [word.txt], run: [hold, cp, word.txt, generated.txt]}]
scenarios:
  - {name: fails, command: ["false"]}
  - {name: waits, command: [sh, -c, "hold true scenario & wait"]}
  - {go: ./check}
# The tests hold up the tools that the go command runs.
build: {shortcuts: false}
