"""The intermediate representations: graphs, stages and loops, and the types they share."""
