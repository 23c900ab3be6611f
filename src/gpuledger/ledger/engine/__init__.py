"""Holdings, capacity and samples -> GPU-seconds by holder, node and hour.

A device is a GPU or a MIG instance; the stored tables call it a lane. `run` has the entry points,
and takes each part of a window through these steps:

    parts      which nodes and days are worked on together, and their samples
    timeline   what each device did at every instant, from the readings that `alignment` gives it
    segments   each node's time, cut so that nothing changes within a segment
    shares     what each holder has of a GPU, or of the node's pool, in each segment
    sums       the timelines, integrated over the segments
    rows       each share's part of those sums; `free` does the same for time that no job held
    activity   the rollups that findings read, from the `states` of the samples
"""
