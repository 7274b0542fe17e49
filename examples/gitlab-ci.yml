# Set EDGEBEAN_SOURCE to edgebean's git address, and BOARD to an ssh:// address.
# SSH_KEY and SSH_KNOWN_HOSTS are variables of type File.
model-check:
  image: python:3.11
  variables:
    EDGEBEAN_SSH: ssh -i $SSH_KEY -o UserKnownHostsFile=$SSH_KNOWN_HOSTS
  script:
    - pip install "git+$EDGEBEAN_SOURCE"
    - chmod 600 "$SSH_KEY"
    - >
      edgebean check models/new --device "$BOARD" --frames frames --baseline models/released
      --limits limits.toml --junit reports/junit.xml --report reports/report.html --save reports/result.json
  # To let an inconclusive check through:
  # allow_failure:
  #   exit_codes: 3
  artifacts:
    when: always
    paths: [reports/]
    reports:
      junit: reports/junit.xml
