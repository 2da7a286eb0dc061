# Rewrites a page of docs/ as Markdown that makes a good manual page.
# Variables: name, of the manual page; topics, the pages that have one, with commas between them.

function reference(topic) {
    return topic == "command-line" ? "**anyverbs**(1)" : "**anyverbs-" topic "**(7)"
}

# A link keeps its words, and names the manual page that it led to.
function without_links(text,    done, link, topic) {
    while (match(text, /\[[^][]*\]\([^()]*\)/)) {
        done = done substr(text, 1, RSTART - 1)
        split(substr(text, RSTART + 1, RLENGTH - 2), link, /\]\(/)
        text = substr(text, RSTART + RLENGTH)
        topic = link[2]
        sub(/\.md(#.*)?$/, "", topic)
        done = done link[1] (topic in has_page ? " (" reference(topic) ")" : "")
    }
    return done text
}

# Returns how many cells the row has.
function split_row(row, cells,    count, i) {
    gsub(/\\\|/, SUBSEP, row)
    gsub(/^\| *| *\| *$/, "", row)
    count = split(row, cells, / *\| */)
    for (i = 1; i <= count; i++)
        gsub(SUBSEP, "|", cells[i])
    return count
}

# Most tables are too wide for a terminal, so each row becomes a term and its definition.
function print_row(row,    cells, count, i, text) {
    count = split_row(row, cells)
    for (i = 2; i <= count; i++)
        if (cells[i] != "")
            text = text (text == "" ? "" : "  \n    ") (columns > 2 ? "*" heads[i] ":* " : "") cells[i]
    print cells[1] (text == "" ? "" : "\n: " text) "\n"
}

BEGIN {
    topic_count = split(topics, topic_names, ",")
    for (i = 1; i <= topic_count; i++)
        has_page[topic_names[i]]
}

/^```/ { fenced = !fenced }
fenced || /^    / { print; next }

NR == 1 {
    is_command = name == "anyverbs"
    print "# NAME\n\n" name " - " (is_command ? "an RDMA adapter in a library" : substr($0, 3))
    print "\n# " (is_command ? "SYNOPSIS" : "DESCRIPTION")
    next
}

/^## / { print toupper(substr($0, 2)); next }
/^###/ { print substr($0, 2); next }
/^\|[-:| ]*$/ { next }
/^\|/ && !columns { columns = split_row(without_links($0), heads); next }
/^\|/ { print_row(without_links($0)); next }
/^!\[/ { next }
{ columns = 0; print without_links($0) }

END {
    print "\n# SEE ALSO\n"
    if (!is_command)
        print reference("command-line")
    for (i = 1; is_command && i <= topic_count; i++)
        if (topic_names[i] != "command-line")
            print reference(topic_names[i]) (i < topic_count ? "," : "")
}
