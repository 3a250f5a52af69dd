using System.Diagnostics;
using Waypost.ServiceModel;

namespace Waypost.Messaging;

/// <summary>Work that no caller waits for.</summary>
internal static class Background
{
    /// <summary>The thread inherits neither its starter's transaction nor its call, and does not keep the program running.</summary>
    public static Thread Start(string name, ThreadStart work)
    {
        var thread = new Thread(work) { Name = name, IsBackground = true };
        using (ExecutionContext.IsFlowSuppressed() ? null : (IDisposable)ExecutionContext.SuppressFlow())
        {
            thread.Start();
        }

        return thread;
    }

    /// <summary>A Windows service has no standard error, but can add a trace listener in its app.config.</summary>
    public static void Log(string line)
    {
        StandardError.Write(line);
        Trace.TraceWarning(line);
    }
}
