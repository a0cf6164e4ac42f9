# GitHub's image with macOS 27 is newer than actionlint's own list of labels.
self-hosted-runner:
  labels: [xcode-27]
