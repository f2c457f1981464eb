"""Spoken words. Most tests replace the models with stubs that read tones as words."""

import av
import numpy as np
import pytest

import vidmod
from tests import clips
from tests.assertions import raises_code
from vidmod.cli.summary import format_summary
from vidmod.detect.speech import scorer, transcription
from vidmod.detect.speech.channels import select_channels
from vidmod.detect.speech.whisper import SAMPLE_RATE, SpokenWord
from vidmod.detect.words.matching import WordList
from vidmod.export.players import split_playback
from vidmod.live.settings import LiveSettings
from vidmod.options.models import Options
from vidmod.options.policy import Policy
from vidmod.pipeline import stages
from vidmod.pipeline.records import hash_redactions
from vidmod.redact.audio import BLEEP_HERTZ
from vidmod.report import MediaInfo, RedactionSettings, Report, Segment
from vidmod.report.media_info import UnreadableRange

WORDS_BY_HERTZ = {400: "Bananas", 600: "other"}
BLOCK_SAMPLES = SAMPLE_RATE // 100


def find_loud_blocks(samples):
    blocks = np.pad(samples, (0, -len(samples) % BLOCK_SAMPLES)).reshape(-1, BLOCK_SAMPLES)
    return blocks.std(axis=1) > 0.1


class ToneReader:
    """Reads each tone that is whole in the window as a word."""

    def __init__(self):
        self.window_count = 0

    def transcribe_window(self, samples):
        self.window_count += 1
        edges = np.flatnonzero(np.diff(find_loud_blocks(samples), prepend=False, append=False))
        words = []
        for start, stop in edges.reshape(-1, 2) * BLOCK_SAMPLES:
            if start > 0 and stop < len(samples):
                hertz = np.abs(np.fft.rfft(samples[start:stop], SAMPLE_RATE)).argmax()
                text = WORDS_BY_HERTZ[round(hertz, -2)]
                words.append(SpokenWord(text, start / SAMPLE_RATE, stop / SAMPLE_RATE, 0.9))
        return words, True


@pytest.fixture
def reader(monkeypatch):
    reader = ToneReader()
    monkeypatch.setattr(scorer, "download_model", lambda checkpoint: None)
    monkeypatch.setattr(scorer, "load_whisper", lambda *arguments: reader)
    monkeypatch.setattr(
        transcription, "_detect_voice", lambda audio: np.flatnonzero(find_loud_blocks(audio)) / 100
    )
    return reader


@pytest.fixture
def options(tmp_path):
    (tmp_path / "words.txt").write_text("banana\nice cream\n")
    return {"detect": "speech", "words": tmp_path / "words.txt"}


def format_tones(*tones):
    """Return an FFmpeg expression with a tone of 0.4 s for each (hertz, start)."""
    return "+".join(f"0.5*sin(2*PI*{hz}*t)*between(t,{t},{t + 0.4})" for hz, t in tones) or "0"


def write_clip(path, tracks, seconds=4, video_seconds=None, arguments="", codec="pcm_s16le"):
    """Write a video with `tracks`, each of which is a list of one expression for each channel."""
    inputs = [f"-f lavfi -i testsrc=size=64x48:rate=5:duration={video_seconds or seconds}"]
    inputs += [f"-f lavfi -i aevalsrc='{'|'.join(t)}':s=16000:d={seconds}" for t in tracks]
    maps = [f"-map {index}" for index in range(len(inputs))]
    return clips.run_ffmpeg(*inputs, *maps, f"-c:v libx264 -c:a {codec}", arguments, path)


def measure_tone(path, hertz, start, end, track=0):
    """Return the largest amplitude of `hertz` in any channel, with times from the first frame."""
    with av.open(path) as container:
        video = container.streams.video[0]
        origin, sums = float(video.start_time * video.time_base), 0
        resampler = av.AudioResampler("fltp")
        for frame in container.decode(audio=track):
            times = frame.time - origin + np.arange(frame.samples) / frame.rate
            wave = np.exp(2j * np.pi * hertz * times) * ((start <= times) & (times < end))
            sums += resampler.resample(frame)[0].to_ndarray() @ wave / frame.rate
    return 2 * np.abs(sums).max() / (end - start)


def assert_bleeped(source, output, start, track=0):
    word = start, start + 0.4
    assert measure_tone(source, 400, *word, track) > 0.3
    assert measure_tone(output, 400, *word, track) < 0.002
    assert measure_tone(output, BLEEP_HERTZ, *word, track) > 0.08


def test_word_in_any_track_or_channel_is_bleeped(tmp_path, reader, options):
    inverted = format_tones((400, 2))
    tracks = [[format_tones((600, 0.2)), format_tones((400, 1))], [inverted, f"-{inverted}"]]
    source, output = write_clip(tmp_path / "in.mov", tracks), tmp_path / "out.mov"
    report = vidmod.blur(source, output, **options)
    assert_bleeped(source, output, 1)
    assert_bleeped(source, output, 2, track=1)
    assert measure_tone(output, 600, 0.2, 0.6) > 0.49
    assert reader.window_count == 3  # the inverted channel is a duplicate
    assert clips.read_packets(output) == clips.read_packets(source)
    assert [item.label for item in report.traces[0].ranges] == ["banana", "banana"]
    assert "other" not in report.to_json()
    assert [r.action for r in split_playback(report, report.media)].count("mute") == 2


@pytest.mark.parametrize(
    ("name", "codec", "arguments", "start"),
    [
        ("delayed.mov", "pcm_s16le", "-af asetpts=PTS+1/TB", 3),
        ("gap.mkv", "pcm_s16le", "-af asetpts=PTS+gt(T\\,1)/TB", 3),
        ("offset.ts", "aac", "-output_ts_offset 100", 2),
    ],
)
def test_bleep_follows_the_timestamps(tmp_path, reader, options, name, codec, arguments, start):
    tracks, output = [[format_tones((400, 2))]], tmp_path / f"out-{name}"
    source = write_clip(tmp_path / name, tracks, arguments=arguments, codec=codec)
    [segment] = vidmod.blur(source, output, **options).segments
    assert segment.start == pytest.approx(start - scorer.LEAD_SECONDS, abs=0.02)
    assert_bleeped(source, output, start)


def test_word_after_the_last_frame_is_bleeped_alone(tmp_path, reader, options):
    tracks, output = [[format_tones((400, 2), (600, 3))]], tmp_path / "out.mov"
    source = write_clip(tmp_path / "in.mov", tracks, video_seconds=1)
    vidmod.blur(source, output, **options)
    assert_bleeped(source, output, 2)
    assert measure_tone(output, 600, 3, 3.4) > 0.49


def test_word_across_a_window_or_chunk_boundary_is_found(tmp_path, reader, options, monkeypatch):
    monkeypatch.setattr(scorer, "CHUNK_SECONDS", 40)
    tracks = [[format_tones((600, 0.5), (400, 29.8), (400, 38), (400, 39.8))]]
    report = vidmod.scan(write_clip(tmp_path / "in.mov", tracks, 42), **options)
    starts = [item.start + scorer.LEAD_SECONDS for item in report.traces[0].ranges]
    assert starts == pytest.approx([29.8, 38, 39.8], abs=0.02)


def test_dismissal_restores_a_word_without_a_model(tmp_path, reader, options, monkeypatch):
    source = write_clip(tmp_path / "in.mov", [[format_tones((400, 1), (400, 2))]])
    report = vidmod.scan(source, **options)
    monkeypatch.delattr(scorer, "create_scorer")
    first, second = report.segments
    report = report.replace(segments=[first.replace(status="dismissed"), second])
    vidmod.render(source, report, output := tmp_path / "out.mov")
    assert measure_tone(output, 400, 1, 1.4) > 0.49
    assert_bleeped(source, output, 2)


def test_options_for_the_picture_do_not_affect_words(tmp_path, reader, options):
    tracks = [[format_tones((400, 1), (400, 2))]]
    source, output = write_clip(tmp_path / "in.mov", tracks), tmp_path / "out.mov"
    styles = {"style": "card", "keep_clear": "0,0.8,1,1", "sound": "keep"}
    assert vidmod.blur(source, output, **options, **styles).output.method == "copied"
    assert_bleeped(source, output, 1)
    assert measure_tone(output, BLEEP_HERTZ, 1.7, 1.9) < 0.002  # the short gap is not joined


@pytest.mark.parametrize("rule", ["cover", "card", "flag"])
def test_any_redaction_of_speech_bleeps_it(tmp_path, reader, options, rule):
    source = write_clip(tmp_path / "in.mov", [[format_tones((400, 1))]])
    report = vidmod.scan(source, policy={"categories": {"speech": rule}}, **options)
    report = report.replace(segments=[report.segments[0].replace(action="cover")])
    vidmod.render(source, report, output := tmp_path / "out.mov")
    assert_bleeped(source, output, 1)
    assert (clips.read_packets(output) == clips.read_packets(source)) == (rule == "flag")


def test_style_does_not_restore_a_word_that_the_policy_cuts(tmp_path, reader, options):
    source, output = write_clip(tmp_path / "in.mov", [[format_tones((400, 1))]]), tmp_path / "o.mov"
    vidmod.blur(source, output, policy={"categories": {"speech": "cut"}}, style="fill", **options)
    assert measure_tone(output, 400, 0, 3) < 0.002
    assert len(clips.read_frames(output)) < len(clips.read_frames(source))


def test_threshold_applies_to_speech_only_by_name(tmp_path, reader, options):
    source = write_clip(tmp_path / "in.mov", [[format_tones((400, 1))]])
    report = vidmod.scan(source, threshold=0.95, **options)
    assert "action: bleep" in format_summary(report)
    assert vidmod.decide(report, threshold={"speech": 0.95}).verdict == "clean"


def test_mute_rule_of_a_visual_category_takes_options_and_covers_lost_frames():
    segments = [Segment(category="violence", start=1, end=2)]
    rules = Policy.load({"categories": {"violence": "mute"}}).categories
    report = Report(input="in.mp4", verdict="flagged", segments=segments, rules=rules)
    [carded] = report.replace(treatment=RedactionSettings(style="card")).get_redactions()
    assert carded.hides_pixels
    lost = [UnreadableRange(start=2, end=3)]
    media = MediaInfo(kind="video", width=64, height=48, duration=4, lost=lost)
    assert [s.hides_pixels for s in report.replace(media=media).get_redactions()] == [False, True]


def test_speech_that_two_microphones_share_is_transcribed_once(reader):
    times = np.arange(20 * SAMPLE_RATE) / SAMPLE_RATE
    shared = np.sin(2 * np.pi * 600 * times) * (times % 2 > 0.5) * (times % 2 < 1)
    word = np.sin(2 * np.pi * 400 * times) * (times > 9.4) * (times < 9.8)
    channels = np.array([shared, np.roll(shared, 7) / 2, np.roll(shared, 14) + word])
    channels += np.random.default_rng(0).normal(0, 0.02, channels.shape)
    assert len(list(select_channels(channels))) == 2
    first, last = (
        [item.text for item in window]
        for channel in select_channels(channels)
        for window in transcription.transcribe_channel(reader, channel, 0)
    )
    assert (first, last) == (["other"] * 10, ["other", "Bananas", "other"])


def test_audio_with_overlapping_timestamps_is_not_clean(tmp_path, reader, options):
    tracks, arguments = [["0"]], "-bsf:a setts=ts=TS/2"
    report = vidmod.scan(write_clip(tmp_path / "in.mkv", tracks, arguments=arguments), **options)
    assert (report.verdict, report.media.unread) == ("unchecked", [scorer.UNREADABLE_AUDIO])


def test_transcript_is_stored_on_request(tmp_path, reader, options):
    source = write_clip(tmp_path / "in.mov", [[format_tones((600, 1), (400, 2))]])
    transcript = vidmod.scan(source, transcript=True, **options).traces[0].transcript
    assert [word.label for word in transcript] == ["other", "Bananas"]


@pytest.mark.parametrize("tracks", [[], [["0"]]], ids=["no audio", "silence"])
def test_video_without_sound_is_clean(tmp_path, reader, options, tracks):
    report = vidmod.blur(write_clip(tmp_path / "in.mov", tracks), tmp_path / "out.mov", **options)
    assert (report.verdict, report.output.changed, reader.window_count) == ("clean", [], 0)


def test_undecodable_audio_is_not_clean(tmp_path, reader, options):
    tracks, arguments = [[format_tones((400, 1))]], "-bsf:a noise=1"
    source = write_clip(tmp_path / "in.mkv", tracks, arguments=arguments, codec="flac")
    report = vidmod.scan(source, **options)
    assert (report.verdict, report.media.unread) == ("unchecked", [scorer.UNREADABLE_AUDIO])


@pytest.mark.parametrize(
    ("text", "expected_count"),
    [("b*****", 1), ("B*nanas!", 1), ("ba--", 1), ("x***", 0), ("band--", 0), ("urbanana", 0)],
)
def test_word_that_whisper_censors_matches_by_its_prefix(text, expected_count):
    ranges = scorer.find_ranges([SpokenWord(text, 1, 2, 0.5)], WordList(["banana"]))
    assert len(ranges) == expected_count


def test_margin_extends_into_an_adjacent_pause():
    spoken = [SpokenWord(",", 0, 1, 1), SpokenWord(" banana", 1, 2, 1), SpokenWord(" is", 2, 3, 1)]
    [item] = scorer.find_ranges(spoken, WordList(["banana"]))
    expected = 1 - scorer.LEAD_SECONDS - scorer.PAUSE_SECONDS, 2 + scorer.TRAIL_SECONDS
    assert (item.start, item.end) == pytest.approx(expected)


def test_live_refuses_speech(options):
    with raises_code("unsupported_live"):
        LiveSettings.from_options(Options.from_keywords(**options), None)


SUBTITLES = """1
00:00:00,200 --> 00:00:01,000
Olé, <i>Ba</i>nanas and ice

2
00:00:01,000 --> 00:00:02,000
cream, not urbanana

3
00:00:03,000 --> 00:00:03,500
One banana
"""


def write_subtitled_clip(path, codec, text=SUBTITLES):
    path.with_suffix(".srt").write_text(text)
    plain = write_clip(path.with_name("plain.mov"), [[format_tones((600, 0.5))]], codec="aac")
    audio = "-c:a libopus -c:v libvpx" if path.suffix == ".webm" else "-c copy"
    inputs = "-i", plain, "-i", path.with_suffix(".srt")
    return clips.run_ffmpeg(*inputs, audio, f"-c:s {codec}", path)


def read_subtitles(path):
    return clips.run_ffmpeg("-i", path, path.with_suffix(".out.vtt")).read_text()


@pytest.mark.parametrize(
    ("codec", "suffix"), [("srt", "mkv"), ("ass", "mkv"), ("mov_text", "mp4"), ("webvtt", "webm")]
)
def test_words_are_masked_in_subtitles(tmp_path, reader, options, codec, suffix):
    source = write_subtitled_clip(tmp_path / f"in.{suffix}", codec)
    report = vidmod.scan(source, **options)
    *others, last = report.segments
    report = report.replace(segments=[*others, last.replace(status="dismissed")])
    vidmod.render(source, report, output := tmp_path / f"out.{suffix}", sound="mute")
    expected = read_subtitles(source)
    for word in ("<i>Ba</i>nanas", "ice", "cream"):
        assert word in expected
        expected = expected.replace(word, "<i>**</i>*****" if "<" in word else "*" * len(word))
    assert read_subtitles(output) == expected
    for kind in ("video", "audio"):
        assert clips.read_packets(output, kind) == clips.read_packets(source, kind)


def test_markup_and_entities_hide_no_word(tmp_path, reader, options):
    lines = {
        "ice<br>cream": "***<br>*****",
        "ba&lrm;na\N{WORD JOINER}na": "**&lrm;**\N{WORD JOINER}**",
        "ham&banana; &#1; b&#97;nana": "ham&******; &#1; ******",
        "ice {y:i}cream": "*** {y:i}*****",
    }
    text = "1\n00:00:00,200 --> 00:00:01,000\n" + "\n".join(lines)
    source = write_subtitled_clip(tmp_path / "in.mkv", "copy", text)
    vidmod.blur(source, output := tmp_path / "out.mkv", **options)
    assert "\n".join(lines.values()).encode() in output.read_bytes()


def test_new_word_in_a_dismissed_cue_is_masked(tmp_path, reader, options):
    source, output = write_subtitled_clip(tmp_path / "in.mkv", "srt"), tmp_path / "out.mkv"
    report = vidmod.scan(source, **options)
    dismissed = [segment.replace(status="dismissed") for segment in report.segments]
    previous = report.replace(segments=dismissed).normalize()
    options["words"].write_text("banana\nice cream\none\n")
    report = stages.run_scan(source, Options.from_keywords(**options), previous=previous)
    vidmod.render(source, report, output)
    assert read_subtitles(output) == read_subtitles(source).replace("One banana", "*** ******")


def test_output_is_outdated_if_only_the_masked_words_change(tmp_path, reader, options):
    source = write_subtitled_clip(tmp_path / "in.mkv", "srt")
    before = vidmod.scan(source, **options)
    options["words"].write_text("banana\nice cream\none\n")
    after = vidmod.scan(source, **options)
    assert after.segments == before.segments
    assert hash_redactions(after) != hash_redactions(before)


@pytest.mark.parametrize(
    ("suffix", "edits"),
    [("mp4", {}), ("mp4", {"hide": "0-0.1"}), ("mpg", {"reencode": True})],
    ids=["copied", "redacted", "MPEG-2"],
)
def test_closed_captions_are_erased_and_not_clean(tmp_path, reader, options, suffix, edits):
    raw = clips.write_video(tmp_path / "a.h264", 0.6, params="bframes=0", audio=None)
    message = b"\xb5\0\x31GA94\3\x43\xff\xfcba\xfcna\xfcna\xff"
    raw = clips.insert_sei(raw, raw.with_stem("b"), lambda index: (4, message))
    source = clips.run_ffmpeg("-i", raw, "-c copy", tmp_path / "in.mp4")
    report = vidmod.blur(source, output := tmp_path / f"out.{suffix}", **options, **edits)
    assert report.verdict != "clean"
    assert report.output.dropped == report.media.unread == ["closed captions"]
    with av.open(output) as container:
        captions = [bytes(frame.side_data["A53_CC"]) for frame in container.decode(video=0)]
    assert captions == [b"\xf8\x80\x80" * 3] * 15
    assert vidmod.scan(output, **options).verdict == "clean"


def test_subtitles_are_masked_if_a_tier_bleeps_speech():
    rule = {"action": "flag", "threshold": 0.01, "tiers": {"bleep": 0.5}}
    rules = Policy.load({"categories": {"speech": rule}}).get_rules(["subtitles"])
    assert rules["subtitles"].action == "blur"


def test_subtitles_follow_the_rule_for_speech(tmp_path, reader, options):
    source, output = write_subtitled_clip(tmp_path / "in.mkv", "srt"), tmp_path / "out.mkv"
    report = vidmod.blur(source, output, policy={"categories": {"speech": "flag"}}, **options)
    assert (report.decision, read_subtitles(output)) == ("flag", read_subtitles(source))


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"S_TEXT/UTF8", b"S_HDMV/PGS\0"), (b"an", b"\xe9\xe9")],
    ids=["bitmap", "not UTF-8"],
)
def test_unreadable_subtitles_are_dropped_and_not_clean(tmp_path, reader, options, old, new):
    source, output = write_subtitled_clip(tmp_path / "in.mkv", "srt"), tmp_path / "out.mkv"
    data = source.read_bytes()
    for text in (b"S_TEXT/UTF8", b"nanas and ice", b"urbanana", b"One banana"):
        data = data.replace(text, text.replace(old, new))
    source.write_bytes(data)
    report = vidmod.blur(source, output, **options)
    assert report.verdict == "unchecked"
    assert report.output.dropped == report.media.unread == ["subtitles that are not UTF-8 text"]
    assert b"One b" not in output.read_bytes()


class RepeatingReader(ToneReader):
    """Fails in a long window, as Whisper does when it repeats itself."""

    def transcribe_window(self, samples):
        return (
            super().transcribe_window(samples) if len(samples) < 10 * SAMPLE_RATE else ([], False)
        )


class OmittingReader(ToneReader):
    """Stops after three words, as Whisper may at a change of speaker or language."""

    def transcribe_window(self, samples):
        return super().transcribe_window(samples)[0][:3], True


@pytest.mark.usefixtures("reader")
@pytest.mark.parametrize("reader_type", [RepeatingReader, OmittingReader])
def test_speech_that_whisper_omits_is_transcribed_again(reader_type):
    times = np.arange(20 * SAMPLE_RATE) / SAMPLE_RATE
    samples = np.sin(2 * np.pi * 400 * times) * (times % 1 > 0.2) * (times % 1 < 0.8) * (times < 15)
    [channel] = select_channels(samples[None])
    windows = transcription.transcribe_channel(reader_type(), channel, 0)
    assert {int(word.start) for window in windows for word in window} == set(range(15))


@pytest.mark.model
@pytest.mark.slow
def test_whisper_bleeps_a_synthesized_word_and_hears_none_in_music(tmp_path, options):
    script = tmp_path / "script.txt"
    script.write_text("Every morning my brother eats two bananas before he walks to the station.")
    speech = f"-f lavfi -i flite=voice=rms:textfile={script}"
    chord = "+".join(f"sin(2*PI*{hertz}*(1+floor(2*t)/8)*t)" for hertz in (220, 277, 330))
    music = f"-f lavfi -i aevalsrc='0.2*({chord})*exp(-4*mod(t,0.5))':d=4"
    video, maps = "-f lavfi -i testsrc=size=64x48:rate=5:duration=5", "-map 0 -map 1 -map 2"
    source = clips.run_ffmpeg(video, music, speech, maps, tmp_path / "in.mp4")
    report = vidmod.blur(source, output := tmp_path / "out.mp4", transcript=True, **options)
    assert [word.label for word in report.traces[0].transcript] == [
        *script.read_text().removesuffix(".").split(),
        ".",
    ]
    [segment] = report.segments
    assert segment.end - segment.start < 1.1
    rescanned = vidmod.scan(output, transcript=True, **options)
    assert rescanned.verdict == "clean"
    assert {"brother", "walks"} <= {word.label for word in rescanned.traces[0].transcript}
