"""Fixed model settings, which disable tuning so that separate runs give the same ratings."""

from hnstream import Rater


def format_options(settings):
    """Return the command-line options that fix `settings`."""
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


FIXED_SETTINGS = Rater().settings
"""Every setting of the live model at its default value, as keyword arguments of `Rater`."""

FIXED_OPTIONS = format_options(FIXED_SETTINGS)
