title: Format 2
folder: ../..
datasets:
  words:
    kind: text
    path: words.txt
    tokenizer: vocab.txt
experiments:
  search:
    workload: command
    settings:
      command: [sh, -c, 'echo ips: $((100 + 30 * {a} - 20 * {b}))']
      metric: 'ips: ([0-9.]+)'
      a: 1
      b: 0
