"""Runs before a frozen app does. To probe a device, xlk starts the app again with this flag."""

import sys

vars(sys)["xlk_probe_flag"] = "--xlk-probe"
if sys.argv[1:] == [vars(sys)["xlk_probe_flag"]]:
    from xlk.tools import probe

    probe.main()
    sys.exit()
