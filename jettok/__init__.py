"""jettok treats a particle jet as a language: its clustering history is translated into its decay chain.

Importing it loads nothing heavy. `__init__.pyi` lists the public names, each of which is imported on first use.
"""

import lazy_loader
from wrapt import register_post_import_hook

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# These libraries take seconds to import. Each hook runs once its library has been imported, before or after jettok.
register_post_import_hook("jettok.numba_cache:ensure_cache_directory", "numba")
register_post_import_hook("jettok.registration:register_config", "transformers.models.auto.configuration_auto")
register_post_import_hook("jettok.registration:register_tokenizer", "transformers.models.auto.tokenization_auto")
register_post_import_hook("jettok.registration:register_pipeline", "transformers.pipelines")
register_post_import_hook("jettok.visualization.notebook:register_notebook_formatters", "IPython")
