# A Keyquay node: docker build --tag keyquay .

FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path server --root /usr/local \
    && strip /usr/local/bin/keyquay

FROM debian:bookworm-slim
COPY --from=build /usr/local/bin/keyquay /usr/local/bin/keyquay
# The client commands need these to reach a gateway over TLS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
RUN install --directory --owner 5851 --group 5851 /data

# A number, so that Kubernetes can tell that it is not root.
USER 5851:5851
VOLUME /data
ENV KEYQUAY_DATA_DIR=/data/keyquay \
    KEYQUAY_LISTEN=0.0.0.0:5851 \
    KEYQUAY_ADMIN_LISTEN=127.0.0.1:5853 \
    KEYQUAY_ADMIN=http://127.0.0.1:5853
EXPOSE 5851 3478/udp
ENTRYPOINT ["keyquay"]
CMD ["serve"]
