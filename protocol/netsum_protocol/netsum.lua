-- Wireshark dissector for netsum. wire.py states the layout, and a test holds the two together.

local netsum = Proto("netsum", "netsum in-network aggregation")

local VERSION, UDP_PORT, HEADER_BYTES, TARGET_ALL = 1, 20051, 32, 255

local KINDS = {
    "CONTRIBUTION", "PARTIAL", "RESULT", "PROBE", "RESEND",
    "ASK", "HEARTBEAT", "ECHO", "FLUSH", "SWEEP",
    "HELD", "FETCH", "FENCE", "MAXIMUM", "AVOID",
}
-- From the lowest bit up. Two bits are unused.
local FLAGS = { "REDUCED", "EVICTED", "URGENT", "CONGESTED", false, false, "OWNED", "SOURCED" }
local OPS = { [0] = "SUM", "MAX32", "MAX64" }
-- What a heartbeat carries in op.
local STATES = { [0] = "RUNNING", "LEAVING", "PEER_LOST", "DEADLINE", "CORRUPT", "INTERRUPTED", "ENDED" }

-- In wire order: name, bytes, how it is shown, and names for its values.
local HEADER = {
    { "version", 1 }, { "kind", 1, base.DEC, KINDS }, { "flags", 1, base.HEX }, { "layer", 1 },
    { "group", 2 }, { "epoch", 1 }, { "target", 1 },
    { "seq", 4 }, { "bitmap", 4, base.HEX }, { "check", 4, base.HEX }, { "aux", 4, base.DEC_HEX },
    { "source", 1 }, { "op", 1 }, { "global_rank", 2 },
    { "level", 1 }, { "rack_aux", 1 }, { "seq_offset", 2 },
}

local fields = {
    winner = ProtoField.uint16("netsum.winner", "Evicted by group"),
    count = ProtoField.uint16("netsum.count", "Words"),
    word = ProtoField.uint32("netsum.word", "Word", base.HEX),
}
for _, field in ipairs(HEADER) do
    local name, bytes, shown, names = field[1], field[2], field[3], field[4]
    local label = name:gsub("^%l", string.upper)
    fields[name] = ProtoField["uint" .. 8 * bytes]("netsum." .. name, label, shown or base.DEC, names)
end
for place, name in ipairs(FLAGS) do
    local mask = math.floor(2 ^ (place - 1))
    if name then
        fields[name] = ProtoField.bool("netsum.flags." .. name:lower(), name, 8, nil, mask)
    end
end
netsum.fields = fields

local malformed = ProtoExpert.new(
    "netsum.malformed", "Malformed", expert.group.MALFORMED, expert.severity.ERROR)
netsum.experts = { malformed }

-- By arithmetic, because each version of Lua spells bitwise operations differently.
local function has_bit(value, place)
    return math.floor(value / 2 ^ place) % 2 == 1
end

-- A bitmap as runs of ranks, such as 0-2,5.
local function ranks(bitmap)
    local runs, first = {}, nil
    for rank = 0, 32 do
        if has_bit(bitmap, rank) then
            first = first or rank
        elseif first then
            runs[#runs + 1] = first == rank - 1 and first or first .. "-" .. rank - 1
            first = nil
        end
    end
    return #runs > 0 and table.concat(runs, ",") or "none"
end

local function set_flags(flags)
    local set = {}
    for place, name in ipairs(FLAGS) do
        if name and has_bit(flags, place - 1) then set[#set + 1] = name end
    end
    return set
end

local function op_name(header)
    return (KINDS[header.kind] == "HEARTBEAT" and STATES or OPS)[header.op] or "op=" .. header.op
end

-- The group that took an evicted partial sum's slot.
local function winner(header)
    if KINDS[header.kind] == "PARTIAL" and has_bit(header.flags, 1) then
        return math.floor(header.aux / 65536)
    end
end

local function summary(header, count)
    local kind = KINDS[header.kind]
    local parts = { kind }
    local function say(...) parts[#parts + 1] = string.format(...) end

    if kind == "SWEEP" then
        say("slot=%.0f", header.aux)
    elseif kind ~= "ECHO" then
        local target = header.target == TARGET_ALL and "all" or header.target
        say("group=%d.%d seq=%.0f", header.group, header.epoch, header.seq)
        say("from=%d to=%s", header.source, target)
        if header.level ~= 0 then say("level=%d", header.level) end
    end
    if kind == "HEARTBEAT" then
        say("%s", op_name(header))
        if header.bitmap ~= 0 then say("blames=%s", ranks(header.bitmap)) end
    elseif kind == "AVOID" then
        say("switch=%.0f", header.aux)
    elseif kind == "PROBE" then
        say("seen=%s", ranks(header.aux))
    elseif kind == "CONTRIBUTION" or kind == "MAXIMUM" or kind == "PARTIAL" or kind == "RESULT" then
        say("%s=%s", header.level == 1 and "racks" or "ranks", ranks(header.bitmap))
        if header.op ~= 0 then say("%s", op_name(header)) end
        local rooted = has_bit(header.flags, 6) or has_bit(header.flags, 7)
        if rooted then say("root=%d", header.rack_aux) end
        if count == 0 then say(rooted and kind == "RESULT" and "spared" or "zeros") end
    end
    if count > 0 then say("words=%d", count) end
    local flags = set_flags(header.flags)
    if #flags > 0 then say("[%s]", table.concat(flags, ",")) end
    if winner(header) then say("by group %d", winner(header)) end
    return table.concat(parts, " ")
end

-- Shows the fields that are whole, and returns their values and their items in the tree.
local function read_header(packet, tree)
    local header, items, offset = {}, {}, 0
    for _, field in ipairs(HEADER) do
        local name, bytes = field[1], field[2]
        if offset + bytes > packet:len() then break end
        header[name] = packet(offset, bytes):uint()
        items[name] = tree:add(fields[name], packet(offset, bytes))
        if name == "flags" then
            for _, flag in ipairs(FLAGS) do
                if flag then items.flags:add(fields[flag], packet(offset, bytes)) end
            end
        end
        offset = offset + bytes
    end
    return header, items
end

-- What is wrong with a packet of that length on the wire, if anything is.
local function fault(header, length)
    if header.version and header.version ~= VERSION then
        return "unknown version " .. header.version
    elseif length < HEADER_BYTES then
        return string.format("%d bytes, and the header takes %d", length, HEADER_BYTES)
    elseif header.kind and not KINDS[header.kind] then
        return "unknown kind " .. header.kind
    elseif length % 4 ~= 0 then
        return string.format("a payload of %d bytes is not whole words", length - HEADER_BYTES)
    end
end

function netsum.dissector(packet, pinfo, root)
    pinfo.cols.protocol = "netsum"
    local tree = root:add(netsum, packet())
    -- The controller's offer of an address has no header, and says it three times: see bindings.py.
    if packet:len() == 84 and packet(0, 2):uint() == 0 and packet:raw(0, 28) == packet:raw(28, 28) then
        local ip, port = tostring(packet(4, 4):ipv4()), packet(2, 2):uint()
        pinfo.cols.info = string.format("Offer of the address %s:%d", ip, port)
        return packet:len()
    end
    local header, items = read_header(packet, tree)

    -- A capture's snap length may leave fewer bytes than were sent, which is no fault of the packet.
    local problem = fault(header, packet:reported_len())
    if problem then
        tree:add_proto_expert_info(malformed, "Malformed: " .. problem)
        pinfo.cols.info = "Malformed: " .. problem
    elseif packet:len() < HEADER_BYTES then
        pinfo.cols.info = "Header cut short by the capture"
    else
        items.bitmap:append_text(" (ranks " .. ranks(header.bitmap) .. ")")
        items.op:append_text(" (" .. op_name(header) .. ")")
        if winner(header) then items.aux:add(fields.winner, winner(header)):set_generated() end
        local count = math.floor((packet:reported_len() - HEADER_BYTES) / 4)
        local words = tree:add(fields.count, count):set_generated()
        for offset = HEADER_BYTES, packet:len() - 4, 4 do
            words:add(fields.word, packet(offset, 4))
        end
        pinfo.cols.info = summary(header, count)
    end
    return packet:len()
end

DissectorTable.get("udp.port"):add(UDP_PORT, netsum)
