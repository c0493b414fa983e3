"""What a command does not need is not imported. Only a fresh process can show that."""

import subprocess
import sys


def test_naming_a_kind_and_reading_files_do_not_import_pydantic():
    program = (
        "import sys, agent_reach.files, reach_cli.kinds as kinds; kinds.named_kind('quota'); "
        "print('pydantic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_the_libraries_of_detection_wait_for_a_detector():
    program = (
        "import sys, reach_core.detection, reach_core.review.flags; "
        "print({'numpy', 'phonenumbers', 're2', 'stdnum'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
