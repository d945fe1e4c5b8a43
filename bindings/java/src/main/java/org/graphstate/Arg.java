package org.graphstate;

/** What a scope's node reads, or an entry of the variable space: a pair (id, index). */
public final class Arg {
    final int id;
    final int index;

    private Arg(int id, int index) {
        this.id = id;
        this.index = index;
    }

    /** An output of the node {@code id} if that is positive, or an external variable if it is negative. */
    public static Arg of(int id, int index) {
        return new Arg(id, index);
    }

    /** A variable of the running loop or branch, which starts as the run's input of that number. */
    public static Arg variable(int index) {
        return new Arg(0, index);
    }

    /** Another output of the same node. */
    public Arg output(int number) {
        return new Arg(id, number);
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof Arg && ((Arg) other).id == id && ((Arg) other).index == index;
    }

    @Override
    public int hashCode() {
        return 31 * id + index;
    }

    @Override
    public String toString() {
        return "(" + id + ", " + index + ")";
    }
}
