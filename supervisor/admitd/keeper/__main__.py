import os
import sys

sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

if sys.argv[1] == "server":
    from admitd.keeper import server

    server.main()
else:
    from admitd.keeper import detached

    detached.main(sys.argv[2])
