"""The checks of `admit doctor`."""
