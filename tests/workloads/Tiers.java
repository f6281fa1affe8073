import java.io.IOException;
import java.io.InputStream;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Random;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.IntSupplier;
import java.util.zip.Deflater;

/**
 * Usage: Tiers MS SCENE... Prints the stack of a Throwable at the end of each path of calls, and then
 * "ready". After a line of input it runs each scene for that much CPU time, and makes a file "done".
 */
public class Tiers {
    public static boolean reporting = true;
    static final Set<String> PATHS = new TreeSet<>();
    static volatile boolean stop = true;
    static volatile int sink;

    public static void report() {
        StackTraceElement[] frames = new Throwable().getStackTrace();
        StringBuilder path = new StringBuilder();
        for (int i = frames.length - 1; i > 0; i--) {
            path.append(frames[i].getClassName()).append('.').append(frames[i].getMethodName());
            path.append(' ').append(frames[i].getFileName()).append(':').append(frames[i].getLineNumber());
            path.append(i > 1 ? ";" : "");
        }
        PATHS.add(path.toString());
    }

    interface Shape {
        int area(int x);
    }

    static class Square implements Shape {
        public int area(int x) { return leaf(x * x); }
    }

    static class Circle implements Shape {
        public int area(int x) { return wide(x, 1, 2, 3, 4, 5, 6, 7, 8); }
    }

    static class Nest implements Shape {
        public synchronized int area(int x) { return recurse(4, x); }
    }

    static final Shape[] SHAPES = {new Square(), new Circle(), new Nest()};

    static int leaf(int x) {
        if (reporting) report();
        return x * 31 + 7;
    }

    static int wide(int a, long b, int c, long d, int e, long f, int g, long h, int i) {
        return leaf((int) (a + b + c + d + e + f + g + h + i));
    }

    static int recurse(int depth, int x) {
        if (depth == 0) return leaf(x);
        return recurse(depth - 1, x) + 1;
    }

    /** Little but calls, so most samples fall in prologues, epilogues and dispatch. */
    static void calls() {
        int sum = 0;
        do {
            for (Shape shape : SHAPES) sum += shape.area(sum);
        } while (!stop);
        sink = sum;
    }

    static int fail(int x) {
        throw new IllegalStateException("" + leaf(x));
    }

    static void exceptions() {
        do {
            try {
                sink = fail(sink);
            } catch (IllegalStateException expected) {
                sink++;
            }
        } while (!stop);
    }

    static void copies() {
        byte[] bytes = new byte[1 << 16];
        do {
            System.arraycopy(bytes, 0, bytes, 64, bytes.length - 64 - (leaf(sink) & 1));
        } while (!stop);
    }

    static void zlib() {
        byte[] bytes = new byte[1 << 14];
        new Random(leaf(1)).nextBytes(bytes);
        Deflater deflater = new Deflater();
        do {
            deflater.setInput(bytes);
            deflater.deflate(new byte[1 << 15]);
        } while (!stop);
    }

    static class Early {
        int value() { return leaf(1); }
    }

    static class Late extends Early {
        @Override
        int value() { return 2; }
    }

    /** Loading a second subclass deoptimises the caller, which assumed that there was none. */
    static int linger(boolean stay) throws ReflectiveOperationException {
        if (reporting) report();
        if (stay) Class.forName("Tiers$Late");
        while (stay && !stop) sink++;
        return 0;
    }

    static int between(boolean stay) throws ReflectiveOperationException {
        return linger(stay);
    }

    static int assume(Early early, boolean stay) throws ReflectiveOperationException {
        return between(stay) + early.value();
    }

    static void deoptimised() throws ReflectiveOperationException {
        Early early = new Early();
        for (int left = reporting ? 0 : 20_000; left >= 0; left--) {
            sink = assume(early, left == 0 && !reporting);
        }
    }

    public static class PlugA implements IntSupplier {
        public int getAsInt() {
            if (reporting) report();
            int x = 1;
            for (int i = 0; i < 600_000; i++) x = x * 31 + i;
            return x;
        }
    }

    public static class PlugB implements IntSupplier {
        public int getAsInt() {
            if (reporting) report();
            int x = 2;
            for (int i = 0; i < 600_000; i++) x = x * 37 + i;
            return x;
        }
    }

    static IntSupplier fresh(String name) throws IOException, ReflectiveOperationException {
        if (reporting) report();
        try (InputStream file = Tiers.class.getResourceAsStream(name.concat(".class"))) {
            return (IntSupplier) new Loader().define(file.readAllBytes()).getConstructor().newInstance();
        }
    }

    static class Loader extends ClassLoader {
        Class<?> define(byte[] bytes) {
            if (reporting) report();
            return defineClass(null, bytes, 0, bytes.length);
        }
    }

    /** Two classes of one shape take turns at the same addresses. Each has its own line here. */
    static void unloading() throws IOException, ReflectiveOperationException {
        do {
            sink = fresh("Tiers$PlugA").getAsInt();
            System.gc();
            sink = fresh("Tiers$PlugB").getAsInt();
            System.gc();
        } while (!stop);
    }

    static void thawed() {
        Thread.yield();
        while (!stop) sink++;
    }

    static void descend(int depth) {
        if (depth == 0) thawed();
        else descend(depth - 1);
    }

    static class Virtual implements Runnable {
        public void run() { descend(200); }
    }

    static class Work extends Thread {
        final String scene;

        Work(String scene) {
            super("work");
            this.scene = scene;
        }

        @Override
        public void run() {
            try {
                switch (scene) {
                    case "calls": calls(); break;
                    case "exceptions": exceptions(); break;
                    case "copies": copies(); break;
                    case "zlib": zlib(); break;
                    case "deoptimised": deoptimised(); break;
                    case "unloading": unloading(); break;
                    default: throw new IllegalArgumentException(scene);
                }
            } catch (IOException | ReflectiveOperationException error) {
                throw new IllegalStateException(error);
            }
        }
    }

    /** The CPU time of the threads that run scenes: our own, and the carriers of virtual ones. */
    static long workMs(ThreadMXBean threads) {
        long sum = 0;
        for (long id : threads.getAllThreadIds()) {
            var thread = threads.getThreadInfo(id);
            if (thread != null && thread.getThreadName().contains("work")) sum += threads.getThreadCpuTime(id);
        }
        return sum / 1_000_000;
    }

    static Thread start(String scene) throws ReflectiveOperationException {
        if (scene.equals("virtual")) {
            return (Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, new Virtual());
        }
        Thread thread = new Work(scene);
        thread.start();
        return thread;
    }

    public static void main(String[] args) throws Exception {
        ThreadMXBean threads = ManagementFactory.getThreadMXBean();
        for (int i = 1; i < args.length; i++) start(args[i]).join();
        reporting = false;
        System.out.println(Runtime.version().feature());
        for (String path : PATHS) System.out.println(path);
        System.out.println("ready");
        System.in.read();
        for (int i = 1; i < args.length; i++) {
            stop = false;
            long end = workMs(threads) + Long.parseLong(args[0]);
            Thread thread = start(args[i]);
            while (thread.isAlive() && workMs(threads) < end) Thread.sleep(20);
            stop = true;
            thread.join();
        }
        Files.createFile(Path.of("done"));
        System.in.read();
        System.in.read();
    }
}
