# From the repository's top: docker build -f deploy/docker/Dockerfile -t waypost .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package waypost

FROM debian:bookworm-slim
RUN useradd --uid 10001 --no-create-home waypost \
    && install -d -o waypost -g waypost -m 700 /var/lib/waypost /invitations
COPY --from=build /source/target/release/waypost /usr/bin/waypost
USER 10001
ENV WAYPOST_DATA=/var/lib/waypost
VOLUME /var/lib/waypost
EXPOSE 18010/udp 18010/tcp
HEALTHCHECK --interval=10s CMD ["waypost", "status"]
ENTRYPOINT ["waypost"]
CMD ["serve"]
