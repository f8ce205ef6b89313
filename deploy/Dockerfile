# From the repository's top: docker build -f deploy/Dockerfile -t thole .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=devel
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
    -ldflags "-s -w -X github.com/thole-dev/thole/internal/cli.version=$VERSION" -o /thole ./cmd/thole

# thole speaks git and SSH itself, so the image needs neither, nor a shell.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /thole /bin/thole
USER 65532:65532
ENTRYPOINT ["/bin/thole"]
