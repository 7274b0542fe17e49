name: edgebean check
description: Fail the job if a bundle is wrong or slower on a device.
inputs:
  bundle:
    description: The bundle folder.
    required: true
  frames:
    description: A folder of frames, or a video.
  device:
    description: local, or ssh://[user@]host[:port].
    default: local
  target:
    description: Which target to run. The default suits the device.
  baseline:
    description: An earlier bundle, or a stored result.
  limits:
    description: A TOML file of limits.
  reports:
    description: The folder for junit.xml, summary.md, report.html and result.json.
    default: edgebean-reports
  allow-inconclusive:
    description: With "true", an inconclusive check does not fail the job.
    default: "false"
outputs:
  verdict:
    description: pass, fail, inconclusive or error.
    value: ${{ steps.check.outputs.verdict }}
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.11"
        update-environment: false
    - shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/edgebean"
        "$RUNNER_TEMP/edgebean/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - id: check
      shell: bash
      # Inputs pass through the environment, so that the shell never reads one as code.
      env:
        BUNDLE: ${{ inputs.bundle }}
        FRAMES: ${{ inputs.frames }}
        DEVICE: ${{ inputs.device }}
        TARGET: ${{ inputs.target }}
        BASELINE: ${{ inputs.baseline }}
        LIMITS: ${{ inputs.limits }}
        REPORTS: ${{ inputs.reports }}
        ALLOW_INCONCLUSIVE: ${{ inputs.allow-inconclusive }}
      run: PATH="$RUNNER_TEMP/edgebean/bin:$PATH" "$GITHUB_ACTION_PATH/scripts/action"
