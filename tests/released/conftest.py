"""What was written against release 042c408, or by it, keeps working. No file here is brought up to
date: a test that fails calls for a migration or an alias. They pass under 042c408 itself.
"""

import pytest
from released_support import copy_to


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    copy_to(tmp_path)
    monkeypatch.chdir(tmp_path)
