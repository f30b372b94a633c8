import av
import numpy as np
import pytest
from PIL import Image

from tests.support import ROOT, run_python

DEMO = ROOT / "examples" / "demo.py"


def test_the_sample_clip(tmp_path):
    output = run_python(DEMO, "--frames", "6", "-o", tmp_path / "out.mp4")
    assert "6 frames of 1280x720" in output
    assert "99th percentile" in output
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert sum(1 for _ in container.decode(video=0)) == 6
    before, after = np.split(np.asarray(Image.open(tmp_path / "out.png")), 2, axis=1)
    corner, centre = np.s_[:40, -40:], np.s_[300:420, 580:700]
    assert after[corner].mean() < 0.5 * before[corner].mean()
    assert np.corrcoef(after[centre].ravel(), before[centre].ravel())[0, 1] > 0.8


@pytest.mark.parametrize("name", ["missing.mp4", "text.mp4"])
def test_an_unreadable_video_is_one_line(tmp_path, name):
    (tmp_path / "text.mp4").write_text("not a video")
    output = run_python(DEMO, tmp_path / name, "-o", tmp_path / "out.mp4", status=1)
    assert output.startswith("error: cannot read")
    assert "\n" not in output
    assert not (tmp_path / "out.mp4").exists()
