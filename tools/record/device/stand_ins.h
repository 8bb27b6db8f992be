// The data of ranks that do not run, in a virtual world (world.h).
//
// What all members contribute to, as in an all-reduce or an all-gather, is made from a channel's witnesses: its members
// that were started first. Those that start later use the witnesses' data too, even for their own part, so every rank
// gets the same result whenever it runs. Integers from one sender to particular ranks, as in a broadcast or a message,
// steer the program, so the launcher is asked to start that sender.
#pragma once

#include "mail.h"

// Gets a delivery's part from the sender `from`, or zeros if it will not come. Returns how many senders, from that one
// on, have this same part; outside a world that is 1.
int stand_in_receive_part(const Delivery *delivery, int from, void *part);
