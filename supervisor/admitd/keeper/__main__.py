import os
import sys

sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

if sys.argv[1] == "server":
    from admitd.keeper import forking, server

    forking.serve(server.keep)
elif sys.argv[1] == "detached-server":
    from admitd.keeper import detached, forking

    forking.serve(detached.forked)
elif sys.argv[1] == "rescuer":
    from admitd.keeper import rescuer

    rescuer.main(sys.argv[2:])
else:
    from admitd.keeper import detached

    detached.main(os.fsencode(sys.argv[2]))
