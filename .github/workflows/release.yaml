# Publishes a release at a tag. It needs the repository variables REGISTRY (a host) and REGISTRY_PATH (where the image and
# charts/ go under it). The secrets REGISTRY_USER and REGISTRY_PASSWORD default to this run's own token.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: write
  packages: write

jobs:
  release:
    runs-on: ubuntu-latest
    # The image's files come from Debian's packages, through apt.
    container: golang:1.26-trixie
    defaults:
      run:
        shell: bash
    env:
      VERSION: ${{ github.ref_name }}
      REGISTRY: ${{ vars.REGISTRY }}
      REPOSITORY: ${{ vars.REGISTRY }}/${{ vars.REGISTRY_PATH }}/ovnlb
      CHARTS: oci://${{ vars.REGISTRY }}/${{ vars.REGISTRY_PATH }}/charts
      HOMEPAGE: ${{ github.server_url }}/${{ github.repository }}
      # Helm and the image's builder then share one login.
      DOCKER_CONFIG: /tmp/registry
      HELM_REGISTRY_CONFIG: /tmp/registry/config.json
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Prepare
        run: |
          : "${REGISTRY:?set the repository variables REGISTRY and REGISTRY_PATH}"
          git config --global --add safe.directory "$PWD"
          apt-get -qq update
          apt-get -qq install --no-install-recommends gh
          make setup-tools
          hack/setup.sh path >>"$GITHUB_PATH"
      - name: Build the archives, the chart and the krew manifest
        run: make dist
      - name: Log in
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: helm registry login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
      - name: Push the image and the chart
        run: |
          make image PUSH="$REPOSITORY:$VERSION"
          helm push "bin/dist/ovnlb-${VERSION#v}.tgz" "$CHARTS"
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$VERSION" bin/dist/* --verify-tag --generate-notes --prerelease="$([[ $VERSION == *-* ]] && echo true || echo false)"
