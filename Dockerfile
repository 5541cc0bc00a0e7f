# Any Debian image with Python 3.11 or later and its venv module will do.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
# A folder of wheels in the build context. When set, nothing is downloaded.
ARG WHEELS=""
RUN python3 -m venv /opt/leafwise
COPY . /src
RUN /opt/leafwise/bin/pip install --no-cache-dir --disable-pip-version-check --quiet \
      ${WHEELS:+--no-index --find-links=/src/$WHEELS} /src

FROM ${BASE}
LABEL org.opencontainers.image.title="leafwise" org.opencontainers.image.licenses="Apache-2.0"
# What `leafwise agent` runs. A build with no network takes them from BASE, or does without.
ARG WHEELS=""
RUN [ -n "$WHEELS" ] || { apt-get update --quiet \
      && apt-get install --quiet --yes --no-install-recommends infiniband-diags lldpd \
      && rm -r /var/lib/apt/lists/*; }
# Debian's lldpcli is setuid to its own lldpd's user, who cannot open the socket of a host's lldpd. The agent is root.
RUN [ ! -e /usr/sbin/lldpcli ] || chmod u-s /usr/sbin/lldpcli
COPY --from=build /opt/leafwise /opt/leafwise
# USER and HOME stand in for a passwd entry, so that the image runs under any user ID.
ENV PATH=/opt/leafwise/bin:$PATH PYTHONUNBUFFERED=1 USER=leafwise HOME=/tmp
USER 65532:65532
ENTRYPOINT ["leafwise"]
CMD ["run"]
