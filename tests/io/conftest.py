import pytest


@pytest.fixture
def write_file(tmp_path):
    def write_text(name, text):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return write_text
