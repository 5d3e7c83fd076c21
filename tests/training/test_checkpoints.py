import shutil

import wideattn
from tests.studies import ONE_RUN, cli, tiny


def test_a_damaged_checkpoint_gets_one_error_and_no_stray_ones(tmp_path):
    run = wideattn.train(tiny(ONE_RUN), "1x2", out=tmp_path)
    for arrays in run.folder.checkpoints.glob("*/*/d"):
        shutil.rmtree(arrays)
    done = cli("evaluate", tmp_path)
    assert done.returncode == 2
    assert done.stderr.startswith("error: The checkpoint") and done.stderr.count("\n") == 1
