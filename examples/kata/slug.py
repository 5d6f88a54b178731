def slug(title: str) -> str:
    """The title as it stands in an address."""
    return title
