"""`make test-peer` says where PyTorch is. It goes last on the path, so that it shadows nothing."""

import os
import sys

if site := os.environ.get("NNTRAINER_PEER_SITE"):
    sys.path.append(site)
