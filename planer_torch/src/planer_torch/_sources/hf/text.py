"""Models of transformers that take text or speech. planer-text runs them by `meta["text"]`."""

from planer_core import Net, UnsupportedError
from planer_torch._sources.hf import decoders, sentences, speech
from planer_torch._sources.hf.repository import Repository


def convert(repository: Repository) -> Net:
    fits, config = repository.fits, repository.config
    if fits("CTC"):
        return speech.with_ctc(repository)
    if fits("SPEECH_SEQ_2_SEQ"):
        return speech.with_decoder(repository)
    if fits("SEQUENCE_CLASSIFICATION"):
        return sentences.classifier(repository)
    if repository.file("modules.json"):  # whatever class it was trained from
        return sentences.embedder(repository)
    if fits("SEQ_TO_SEQ_CAUSAL_LM") or fits("CAUSAL_LM"):
        return decoders.language_model(repository)
    bare = repository.transformers.MODEL_MAPPING.get(type(config), None)
    is_bare = getattr(bare, "__name__", "") in (config.architectures or ())
    is_bare |= fits("MASKED_LM") or fits("TEXT_ENCODING") or not config.architectures
    if is_bare and getattr(bare, "main_input_name", "") == "input_ids" and "vocab_size" in config:
        return sentences.embedder(repository)
    raise UnsupportedError(
        f"hf: has no task for {', '.join(config.architectures or [config.model_type])}. For text "
        "and speech it takes decoders, encoder-decoders, CTC models, sentence embedders and "
        "sequence classifiers: convert a callable that builds any other model"
    )
