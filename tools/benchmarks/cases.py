"""The benchmark cases: each has an input, a command, and optionally a baseline and targets.

Commands run in an empty directory. {input}, {suffix} and {encoder} come from the case's input;
{model}, {vgg16}, {deface} and {bucket} come from the command line.
"""

from dataclasses import dataclass

from .inputs import InputSpec


@dataclass(frozen=True)
class Baseline:
    name: str
    command: str
    excerpt_seconds: float | None = None  # for a slow baseline: time this much, and extrapolate


@dataclass(frozen=True)
class Case:
    spec: InputSpec | None
    command: str
    baseline: Baseline | None = None
    min_speedup: float | None = None
    max_seconds: float | None = None
    max_megabytes: float | None = None
    setup: str | None = None  # an untimed command, which may write to the parent directory
    ssim: bool = False


def _use_ffmpeg(name: str, settings: str) -> Baseline:
    return Baseline(name, f"ffmpeg -v error -i {{input}} {settings} -c:a copy baseline{{suffix}}")


REENCODE = _use_ffmpeg("ffmpeg re-encode", "-c:v libx264 -preset veryfast -crf 20")
X265 = _use_ffmpeg("ffmpeg, x265", "-c:v libx265 -preset superfast -x265-params log-level=none")
SAME_ENCODER = _use_ffmpeg("ffmpeg, same encoder settings", "{encoder}")
DECODE = Baseline("ffmpeg decode", "ffmpeg -v error -i {input} -an -f null -")
DEFACE = Baseline(
    "deface at 640x360", "{deface} {input} --scale 640x360 -o baseline.mp4", excerpt_seconds=3
)
RUN_REFERENCE = "python {tools}/reference.py {vgg16} {input} baseline.mp4"
REFERENCE = Baseline("reference.py", RUN_REFERENCE, excerpt_seconds=1.5)
SAMPLED = Baseline(
    "reference.py, 8 frames a second", f"{RUN_REFERENCE} --rate 8", excerpt_seconds=4.5
)

BLUR = "vidmod blur {input} -o output{suffix} --json --model {model}"
SCAN = "vidmod scan {input} --json --model {model}"
SAMPLE = "vidmod sample {input} --rate 4 --keep-duplicates -o"
API = "import sys, vidmod; print(vidmod.blur(*sys.argv[1:3], model=sys.argv[3]).to_json())"

DEFAULT, FULL_HD = InputSpec(), InputSpec(height=1080)
FIGHT_CLIP = InputSpec(2, violent_fraction=1)
LABELED_CLIPS = InputSpec(24, violent_fraction=0.5, kind="labeled")

# fmt: off
CASES = {
    "headline":    Case(DEFAULT, BLUR, REENCODE, min_speedup=3.5, max_megabytes=1000, ssim=True),
    "1080p":       Case(FULL_HD, BLUR, REENCODE, min_speedup=4.5, max_megabytes=1000, ssim=True),
    "hevc":        Case(InputSpec(codec="hevc"), BLUR, X265, min_speedup=4),
    "vp9":         Case(InputSpec(codec="vp9"), BLUR, SAME_ENCODER, min_speedup=2),
    "av1":         Case(InputSpec(codec="av1"), BLUR, SAME_ENCODER, min_speedup=2),
    "all-violent": Case(InputSpec(violent_fraction=1), BLUR, REENCODE, min_speedup=1.6),
    "scan":        Case(InputSpec(height=1080, violent_fraction=0), SCAN, DECODE, min_speedup=1.3),
    "offline":     Case(DEFAULT, BLUR.replace("{model}", "offline"), REENCODE, max_megabytes=500),
    "4k":          Case(InputSpec(12, height=2160, violent_fraction=0.25), BLUR, REENCODE),
    "long-gop":    Case(InputSpec(60, gop_length=250), BLUR, REENCODE),
    "people":      Case(DEFAULT, f"{BLUR} --mask people"),
    "box":         Case(DEFAULT, f"{BLUR} --mask box"),
    "cut":         Case(DEFAULT, f"{BLUR} --style cut"),
    "card":        Case(DEFAULT, f"{BLUR} --style card"),
    "mute":        Case(DEFAULT, f"{BLUR} --sound mute"),
    "follow":      Case(DEFAULT, f"{BLUR} --follow 4@0.4,0.3,0.6,0.6"),
    "salvage":     Case(DEFAULT, f"{BLUR} --salvage"),
    "reencode":    Case(DEFAULT, f"{BLUR} --reencode", REENCODE),
    "detect-all":  Case(DEFAULT, f"{BLUR} --detect all", REENCODE, min_speedup=1),
    "memory":      Case(InputSpec(300, height=1080), BLUR, max_megabytes=1000),
    "deface":      Case(DEFAULT, BLUR, DEFACE, min_speedup=25),
    "reference":   Case(DEFAULT, BLUR, REFERENCE, min_speedup=300),
    "vgg16":       Case(InputSpec(60), BLUR.replace("{model}", "{vgg16}"), SAMPLED, min_speedup=10),
    "help":        Case(None, "vidmod --help", max_seconds=0.3),
    "clip":        Case(FIGHT_CLIP, BLUR, max_seconds=2.5),
    "photo":       Case(InputSpec(2, height=1080, violent_fraction=0, kind="photo"), BLUR),
    "photos":      Case(InputSpec(125, kind="photos"), BLUR),
    "clips":       Case(InputSpec(1000, kind="clips"), BLUR),
    "python":      Case(DEFAULT, f"python -c '{API}' {{input}} output.mp4 {{model}}"),
    "http":        Case(DEFAULT, "python -m benchmarks.client {input} --model {model}"),
    "s3":          Case(DEFAULT, "vidmod blur {bucket}/in.mp4 -o {bucket}/out.mp4 --force --json"
                        " --model {model}",
                        setup="vidmod blur {input} -o {bucket}/in.mp4 --detect none --force"),
    "render":      Case(DEFAULT, "vidmod render {input} ../report.json -o output.mp4",
                        setup=f"{SCAN} --report ../report.json"),
    "explain":     Case(FIGHT_CLIP, "vidmod explain {input} -o output.png --model {model}"),
    "sample":      Case(LABELED_CLIPS, f"{SAMPLE} set"),
    "train":       Case(LABELED_CLIPS,
                        "vidmod train ../set -o model backbone=resnet18 epochs=1",
                        setup=f"{SAMPLE} ../set"),
}
# fmt: on
