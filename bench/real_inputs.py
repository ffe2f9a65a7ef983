"""Photographs, prose and speech, prepared as the real models take them."""

import json
from functools import cache

import numpy as np
import onnxruntime
from models import Feeds
from numpy.typing import NDArray
from photos import DEVIATION, MEAN
from published_models import downloaded

PROSE = (
    "The harbour was quiet on the morning that the ferry failed to arrive. A few fishermen mended their "
    "nets, and the woman who kept the lighthouse walked down to ask whether anyone had heard from the "
    "mainland. Nobody had. By noon the fog had lifted, the shops had opened, and the children had been sent "
    "up the hill with a telescope. They came running back an hour later to say that the ferry lay at anchor "
    "behind the point, where its crew was painting the funnel a cheerful shade of yellow, and that the "
    "captain seemed to be asleep in a chair on deck, with a newspaper over his face and a cat on his knees."
)
PHONEMES = "ðə hˈɑːɹbɚ wʌz kwˈaɪət ɔnðə mˈɔːɹnɪŋ ðætðə fˈɛɹi fˈeɪld tʊ ɚɹˈaɪv."  # noqa: RUF001
VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
SAMPLE_RATE = 16_000


def photo(name: str, height: int, width: int) -> NDArray[np.float32]:
    """One of scikit-image's, as a batch of one in NCHW, from 0 to 1."""
    from PIL import Image
    from skimage import data

    image = Image.fromarray(getattr(data, name)()).convert("RGB").resize((width, height))
    return np.ascontiguousarray(np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255)


def standardised_photo(height: int = 224, width: int = 224) -> Feeds:
    x = (photo("chelsea", height, width) - MEAN[:, None, None]) / DEVIATION[:, None, None]
    return {"x": x.astype(np.float32)}


def page(height: int, width: int, first_rows: int | None = None) -> Feeds:
    """A scan of print, or its top, from -1 to 1."""
    return {"x": np.ascontiguousarray(photo("page", height, width)[:, :, :first_rows] * 2 - 1)}


def token_ids(repository: str, count: int) -> NDArray[np.int64]:
    from transformers import AutoTokenizer

    return np.array([AutoTokenizer.from_pretrained(repository)(PROSE).input_ids[:count]])


def bert_text(count: int = 128) -> Feeds:
    ids = token_ids("Xenova/all-MiniLM-L6-v2", count)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def phonemes() -> Feeds:
    """For Piper, which takes a gap after each. Its noise is off, so that results can be compared."""
    table = json.loads(downloaded(VOICE[0], f"{VOICE[1]}.json").read_text())["phoneme_id_map"]
    ids = np.array([[table[symbol][0] for symbol in "_".join(f"^{PHONEMES}$")]])
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}


@cache
def speech() -> NDArray[np.float32]:
    """The first sentence of the prose, as Piper speaks it."""
    from scipy.signal import resample_poly

    waveform = onnxruntime.InferenceSession(downloaded(*VOICE)).run(None, phonemes())[0]
    return np.asarray(resample_poly(waveform.ravel(), SAMPLE_RATE, 22_050), np.float32)[None]


def mel_spectrogram() -> Feeds:
    from transformers import WhisperFeatureExtractor

    features = WhisperFeatureExtractor()(np.tile(speech()[0], 8), sampling_rate=SAMPLE_RATE)
    return {"x": np.asarray(features.input_features, np.float32)}
