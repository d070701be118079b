"""The checks that a derivative can be trusted: ``strict``, and the detection of wrong slopes.

A *wrong slope* is the derivative of the steps that ran, where that is not the derivative of the
function, as in a bisection. Detection must be cheap, so it has two stages. ``eager`` and ``staged``
look for *signs* (see ``signs``) in Python's comparisons and in graphs. Only after a sign do
``slope_watch``, ``reruns`` and ``nearby`` reach a *verdict*, by evaluating the function at nearby
points.
"""
