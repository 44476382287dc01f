"""Other people's formats as events, one file each. Pure."""

from turnstream.providers.files import read_file
from turnstream.providers.formats import FILE_FORMATS

__all__ = ["FILE_FORMATS", "read_file"]
