"""Whisper and wav2vec2 with tiny seeded weights, against transformers."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers

import planer
from planer_core import InputError, MissingFileError
from planer_text._sound import log_mel, waveform
from planer_tools import chosen_task
from support.accuracy import assert_matches
from support.models.text_models import converted, saved, tokenizer, write_json

pytestmark = pytest.mark.slow

RATE = 16000
CTC = ["wav2vec2", *(["hubert", "wavlm"] if os.environ.get("PLANER_TEST_THOROUGH") else [])]


def tune(seconds, rate=RATE):
    """Three tones that swell and fade, as a function of time alone."""
    time = np.arange(round(seconds * rate)) / rate
    tones = [np.sin(2 * np.pi * f * time) * np.sin(f / 97 * time) for f in (220, 910, 2300)]
    return (sum(tones) / 4).astype(np.float32)


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    """Its window is two seconds long."""
    folder, vocabulary = tmp_path_factory.mktemp("whisper"), tokenizer()
    names = "endoftext", "startoftranscript", "en", "fr", "transcribe", "translate", "notimestamps"
    vocabulary.add_tokens([f"<|{name}|>" for name in names], special_tokens=True)
    end, start, en, fr, transcribe, translate, untimed = range(len(vocabulary) - 7, len(vocabulary))
    own = {
        "lang_to_id": {"<|en|>": en, "<|fr|>": fr},
        "task_to_id": {"transcribe": transcribe, "translate": translate},
        "forced_decoder_ids": [[1, None], [2, transcribe]],
        "begin_suppress_tokens": [end],
        "suppress_tokens": [*range(4), *range(start, untimed)],
        **{"no_timestamps_token_id": untimed, "max_initial_timestamp_index": 5, "max_length": 24},
    }
    # max_length is the context, as in real models: transformers raises a lower one in each window.
    sizes = {"max_source_positions": 100, "max_target_positions": 24, "vocab_size": untimed + 22}
    sizes |= {"eos_token_id": end, "pad_token_id": end, "decoder_start_token_id": start}
    model, _ = saved(folder, "whisper", "ForSpeechSeq2Seq", vocabulary, own, **sizes)
    extractor = transformers.WhisperFeatureExtractor(chunk_length=2)
    extractor.save_pretrained(folder)

    def transcript(wave, **options):
        whole = {"truncation": False, "padding": "longest"} if len(wave) > 2 * RATE else {}
        features = extractor(wave, sampling_rate=RATE, return_tensors="pt", **whole).input_features
        [tokens] = model.generate(features, **options)
        return vocabulary.decode(tokens[tokens < untimed], skip_special_tokens=True).strip()

    return converted(folder), transcript, extractor


@pytest.fixture(scope="module", params=CTC)
def wav2vec2(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wav2vec2")
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABCDE"]
    write_json(folder / "vocab.json", {letter: n for n, letter in enumerate(letters)})
    vocabulary = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    sizes = {"conv_dim": (8, 8), "conv_kernel": (20, 40), "conv_stride": (10, 32)}
    sizes |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    model, _ = saved(folder, request.param, "ForCTC", vocabulary, **sizes)
    extractor = transformers.Wav2Vec2FeatureExtractor()
    extractor.save_pretrained(folder)

    def transcript(wave):
        logits = model(**extractor(wave, sampling_rate=RATE, return_tensors="pt")).logits
        return vocabulary.decode(logits[0].argmax(-1))

    return converted(folder), transcript, folder / "model.planer"


@pytest.mark.parametrize("seconds", [0.7, 2, 5.3])
def test_whisper_transcribes_any_length(whisper, seconds):
    net, transcript, _ = whisper
    wave = tune(seconds)
    assert planer.predict(net, wave) == transcript(wave) != ""
    expected = transcript(wave, language="french", task="translate")
    assert planer.predict(net, wave, language="French", translate=True) == expected


def test_an_unknown_language_is_refused(whisper):
    with pytest.raises(InputError, match="must be one of en, fr"):
        planer.predict(whisper[0], tune(1), language="xx")


def test_the_spectrogram_is_whispers(whisper):
    net, _, extractor = whisper
    wave = tune(2) + np.random.default_rng(0).normal(0, 0.01, 2 * RATE).astype(np.float32)
    [expected] = extractor(wave, sampling_rate=RATE).input_features
    assert_matches(log_mel(wave, net.meta["text"]["sound"]["mel"]), expected)


def test_ctc_transcribes_files_and_folders(wav2vec2, cli):
    net, transcript, path = wav2vec2
    Path("talks").mkdir()
    waves = {Path("talks/a.wav"): tune(1), Path("talks/b.WAV"): tune(0.4)}
    for name, wave in waves.items():
        soundfile.write(name, wave, RATE, "FLOAT")
    Path("talks/cover.png").touch()
    expected = {name: transcript(wave) for name, wave in waves.items()}
    assert planer.predict(net, "talks") == expected and all(expected.values())
    assert cli(f"run {path} talks/a.wav").out == expected[Path("talks/a.wav")] + "\n"
    assert cli(f"run {path} talks").out == "".join(f"{k}\n{v}\n" for k, v in expected.items())


def test_a_long_sound_has_each_frame_once(wav2vec2, monkeypatch):
    for name, seconds in ("_WHOLE", 2), ("_PART", 2), ("_CONTEXT", 1):
        monkeypatch.setattr(f"planer_text._speech.{name}", seconds)
    task, wave = chosen_task(wav2vec2[0], {}), tune(7.3)
    assert len(list(task._frames(wave))) == task.net(wave[None]).shape[1]


@pytest.mark.parametrize(("rate", "kind"), [(8000, "WAV"), (44100, "FLAC"), (48000, "AIFF")])
def test_any_rate_and_number_of_channels_give_the_same_samples(rate, kind):
    wave, file = tune(1, rate), io.BytesIO()
    stereo = np.stack([wave * 1.25, wave * 0.75], 1)
    soundfile.write(file, stereo, rate, format=kind)
    for given in file.getvalue(), stereo, stereo.T, np.int16(stereo * 32768):
        np.testing.assert_allclose(waveform(given, RATE, rate)[99:-99], tune(1)[99:-99], atol=2e-3)


def test_silence_and_damage(whisper, wav2vec2, tmp_path):
    (tmp_path / "cut.wav").write_bytes(b"RIFF\x24\x08\0\0WAVEfmt ")
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), RATE)
    for net in whisper[0], wav2vec2[0]:
        assert planer.predict(net, np.zeros(5 * RATE)) == ""
        assert planer.predict(net, tmp_path / "empty.wav") == ""
        assert isinstance(planer.predict(net, tune(1)[5000:5009]), str)
        with pytest.raises(InputError, match=r"cut\.wav is damaged"):
            planer.predict(net, tmp_path / "cut.wav")
        with pytest.raises(InputError, match="not finite"):
            planer.predict(net, np.full(RATE, np.nan))
        with pytest.raises(MissingFileError):
            planer.predict(net, tmp_path / "absent.wav")


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield
