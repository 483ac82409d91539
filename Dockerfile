# The `errand` binary on Debian, which has a shell and the usual commands for agents to run.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package errand-cli

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 errand \
    && useradd --uid 10001 --gid errand --home-dir /var/lib/errand --shell /usr/sbin/nologin errand \
    && install --directory --owner errand --group errand --mode 0700 /var/lib/errand
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/errand/
COPY --from=build /source/target/release/errand /usr/local/bin/errand

# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/errand
VOLUME /var/lib/errand
# The store would otherwise be beside errand.toml.
ENV ERRAND_DB=/var/lib/errand/errand.db

# On this address errand does not start until it has a public URL, authentication, and TLS of its own or a proxy's.
ENV ERRAND_LISTEN=0.0.0.0:41241
EXPOSE 41241

# The second try is for a server with its own TLS, whose certificate is not for this address.
HEALTHCHECK --interval=10s --timeout=5s --start-period=70s \
    CMD probe="127.0.0.1:${ERRAND_LISTEN##*:}/healthz"; \
    curl --fail --silent --noproxy '*' "http://$probe" \
    || curl --fail --silent --noproxy '*' --insecure "https://$probe" \
    || exit 1

# tini reaps the processes of a turn whose keeper was killed.
ENTRYPOINT ["tini", "--", "errand"]
CMD ["serve", "--config", "/etc/errand/errand.toml"]
