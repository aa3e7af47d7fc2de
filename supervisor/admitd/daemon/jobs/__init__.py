"""Takes a job from its request to the proof of its end: intake, launch, bind and watch."""
