FROM python:3.14 AS build
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
# Add extras with --build-arg EXTRAS=serve,timeline,ray
ARG EXTRAS=serve,timeline
ENV CMAKE_ARGS=-DPYBIND11_FINDPYTHON=ON
RUN python -m venv /opt/vidmod && /opt/vidmod/bin/pip install --no-cache-dir "/source[$EXTRAS]"

FROM python:3.14-slim
# For srt:// streams.
RUN apt-get update && apt-get install -y --no-install-recommends ffmpeg && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/vidmod /opt/vidmod
RUN useradd --uid 10001 --create-home vidmod && install -d -o vidmod -g vidmod /data /models
USER 10001
ENV PATH=/opt/vidmod/bin:$PATH HF_HOME=/models
RUN vidmod download

ENV HF_HUB_OFFLINE=1 VIDMOD_DATA=/data VIDMOD_HOST=0.0.0.0 VIDMOD_PORT=8000
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=2m \
    CMD python -c "import urllib.request as r; r.urlopen('http://127.0.0.1:$VIDMOD_PORT/health')"
ENTRYPOINT ["vidmod"]
CMD ["serve"]
