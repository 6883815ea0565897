FROM golang:1.26 AS build
ARG VERSION
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make build ${VERSION:+VERSION=$VERSION}
RUN mkdir -p /image/data /image/tmp /image/etc/ssl/certs && \
    cp bin/flotilla /image/ && \
    cp /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/

FROM scratch
COPY --from=build /image/flotilla /flotilla
COPY --from=build /image/etc /etc
COPY --from=build --chown=65532:65532 /image/data /data
COPY --from=build --chown=65532:65532 /image/tmp /tmp
ENV FLOTILLA_DATA_DIR=/data
USER 65532:65532
VOLUME /data
EXPOSE 7443
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s CMD ["/flotilla", "status"]
ENTRYPOINT ["/flotilla"]
CMD ["up", "--listen", ":7443"]
