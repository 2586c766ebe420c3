# One image for both programs:
#   docker build --build-arg VERSION=v0.1.0 -t ovnlb:v0.1.0 .
FROM --platform=$BUILDPLATFORM golang:1.26-trixie AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY pkg pkg
ARG TARGETARCH
ARG VERSION=devel
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath \
    -ldflags "-s -w -X github.com/ovnlb/ovnlb/pkg/program/serve.version=$VERSION" \
    -o /out/ ./cmd/ovnlb-controller ./cmd/ovnlb-daemon

FROM debian:trixie-slim
# The daemon runs ovs-ofctl.
RUN apt-get update \
    && apt-get install -y --no-install-recommends openvswitch-common \
    && rm -rf /var/lib/apt/lists/* \
    && ovs-ofctl --version
COPY --from=build /out/ /usr/local/bin/
COPY LICENSE /usr/share/doc/ovnlb/LICENSE
USER 65534:65534
CMD ["ovnlb-controller"]
