# Reviews each pull request with the `review` runbook. Copy it to .github/workflows/, and set:
#   the secret ANTHROPIC_API_KEY (or another provider's key),
#   the variables SNAFFLE_MODEL (PROVIDER/NAME) and SNAFFLE_PACKAGE (where pip gets snaffle from).
name: Review
on: pull_request

permissions:
  contents: read

jobs:
  review:
    # A fork's pull request gets no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Install snaffle and its sandbox
        env:
          PACKAGE: ${{ vars.SNAFFLE_PACKAGE }}
        run: |
          sudo apt-get update && sudo apt-get install -y bubblewrap
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          pipx install "$PACKAGE"
      - name: Review
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          SNAFFLE_MODEL: ${{ vars.SNAFFLE_MODEL }}
          BASE: ${{ github.event.pull_request.base.sha }}
          STATEM_VAR_FINDINGS: .statem/review/findings.json
        # With --config-ref the pull request cannot change the runbook, the rules or the hooks that judge it.
        run: |
          git diff "$BASE"...HEAD | snaffle -p "Review this pull request." --runbook review \
            --config-ref "$BASE" --sandbox workspace --yes --max-turns 60 --max-time 900
      - name: Show the findings, and fail on a severe one
        run: |
          jq -r '.findings[] | "    \(.severity) \(.file):\(.line) \(.problem)" | gsub("[\r\n]"; " ")' \
            .statem/review/findings.json >> "$GITHUB_STEP_SUMMARY"
          jq -e 'all(.findings[]; .severity != "high")' .statem/review/findings.json
