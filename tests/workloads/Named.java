/** Named.main -> Named.outerLoop -> Named.hotLeaf, for args[0] rounds of args[1] steps once it is ready. */
public final class Named {
    static int hotLeaf(int seed, int steps) {
        int total = seed;
        for (int i = 0; i < steps; i++) {
            total = total * 31 + (total >>> 7) + i;
        }
        return total;
    }

    static int outerLoop(int rounds, int steps) {
        int total = 0;
        for (int i = 0; i < rounds; i++) {
            total = hotLeaf(total, steps);
        }
        return total;
    }

    public static void main(String[] args) {
        for (int i = 0; i < 20000; i++) {
            outerLoop(10, 50);
        }
        System.out.println("ready");
        System.out.println(outerLoop(Integer.parseInt(args[0]), Integer.parseInt(args[1])));
    }
}
