"""Start `dilstat.r.server` as a detached process, print its first line of output, and exit.

That line has the server's address, or the reason why this interpreter cannot import dilstat.
"""

import subprocess
import sys

if sys.argv[1:] == ["--serve"]:
    try:
        from dilstat.r.server import serve_r_session
    except Exception as error:
        print(type(error).__name__ + ":", *str(error).split())
    else:
        serve_r_session()
else:
    server = subprocess.Popen(
        [sys.executable, __file__, "--serve"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # only R receives Ctrl-C, and it disconnects if a call is running
    )
    sys.stdout.buffer.write(server.stdout.readline())
