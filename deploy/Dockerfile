# Build from the project root: docker build --file deploy/Dockerfile --tag hnstream .
FROM python:3.15-slim

# The build compiles the Numba kernels for a generic CPU of this architecture, so that a container
# does not compile them at start-up.
ENV NUMBA_CACHE_DIR=/var/cache/hnstream NUMBA_CPU_NAME=generic

# An arbitrary uid has group 0, so it can write /data. It only needs to read the kernels.
COPY pyproject.toml README.md requirements.lock /src/
COPY hnstream /src/hnstream
RUN pip install --no-cache-dir --constraint /src/requirements.lock /src \
    && rm -r /src \
    && useradd --uid 10001 --no-create-home hnstream \
    && install --directory --owner hnstream --group 0 --mode 770 /data \
    && install --directory --owner hnstream --mode 755 /var/cache/hnstream

USER 10001
RUN python -c "from hnstream.daemon.kernels import load_kernels; load_kernels()"

ENV HNSTREAM_DATA_DIR=/data HNSTREAM_LISTEN=0.0.0.0:8400
VOLUME /data
EXPOSE 8400
ENTRYPOINT ["hnstream"]
CMD ["serve"]
