"""Import hooks that register jettok with transformers. Each receives the transformers module that was just imported.

transformers may be partly initialised when a hook runs, so each hook imports only what it registers.
"""

from types import ModuleType

from jettok.auto import MODEL_TYPE, pretrained_path


def register_config(configuration_auto: ModuleType) -> None:
    from jettok import JetTreeConfig

    configuration_auto.AutoConfig.register(MODEL_TYPE, JetTreeConfig, exist_ok=True)


def register_tokenizer(tokenization_auto: ModuleType) -> None:
    from jettok import JetTokenizer, JetTreeConfig

    tokenization_auto.AutoTokenizer.register(JetTreeConfig, JetTokenizer, exist_ok=True)


def register_pipeline(pipelines: ModuleType) -> None:
    from jettok.inference.pipeline import PIPELINE_TASK, AnyJetModel, JetToTreePipeline

    pipelines.PIPELINE_REGISTRY.register_pipeline(
        PIPELINE_TASK, JetToTreePipeline, AnyJetModel, default={"model": (pretrained_path(), "main")}
    )
