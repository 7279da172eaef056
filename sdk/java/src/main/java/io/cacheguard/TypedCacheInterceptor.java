package io.cacheguard;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheEvictOperation;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationInvocationContext;
import org.springframework.cache.interceptor.CacheOperationInvoker;
import org.springframework.cache.interceptor.CachePutOperation;
import org.springframework.cache.interceptor.CacheResolver;
import org.springframework.cache.interceptor.CacheableOperation;
import org.springframework.core.MethodClassKey;
import org.springframework.core.MethodParameter;
import org.springframework.core.ReactiveAdapter;
import org.springframework.core.ReactiveAdapterRegistry;
import org.springframework.core.ResolvableType;

/** Spring's interceptor, but it tells each cache what type the method returns, and when a write begins and ends. */
@SuppressWarnings("serial")
final class TypedCacheInterceptor extends CacheInterceptor {
  private final Map<MethodClassKey, ResolvableType> types = new ConcurrentHashMap<>();

  TypedCacheInterceptor(CacheInterceptor stock, BeanFactory beans) {
    configure(stock::getErrorHandler, stock::getKeyGenerator, stock::getCacheResolver, null);
    setCacheOperationSource(stock.getCacheOperationSource());
    setBeanFactory(beans);
  }

  @Override
  protected Collection<? extends Cache> getCaches(
      CacheOperationInvocationContext<CacheOperation> call, CacheResolver resolver) {
    Collection<? extends Cache> caches = super.getCaches(call, resolver);
    if (call.getOperation() instanceof CacheEvictOperation) {
      return caches;
    }
    List<Cache> typed = new ArrayList<>(caches.size());
    for (Cache cache : caches) {
      typed.add(cache instanceof CacheguardCache ours
          ? new TypedCache(ours, ours.entries(type(call)), call.getOperation() instanceof CacheableOperation) : cache);
    }
    return typed;
  }

  @Override
  protected CacheOperationContext getOperationContext(
      CacheOperation operation, Method method, Object[] args, Object target, Class<?> targetClass) {
    CacheOperationMetadata metadata = getCacheOperationMetadata(operation, method, targetClass);
    Call call = new Call(metadata, args, target);
    // A context remembers its key and condition, which Spring must work out afresh after the method.
    Object key = operation instanceof CachePutOperation ? new Call(metadata, args, target).keyInAdvance() : null;
    if (key != null) {
      call.caches(TypedCache.class).forEach(cache -> cache.beginPut(key));
    }
    return call;
  }

  @Override
  protected Object execute(CacheOperationInvoker invoker, Object target, Method method, Object[] args) {
    return super.execute(() -> {
      List<Runnable> evictions = earlyEvictions(target, method, args);
      try {
        return invoker.invoke();
      } finally {
        evictions.forEach(Runnable::run);
      }
    }, target, method, args);
  }

  /** Those to repeat, as a reader may cache the old row while the method runs. Not if it stores a result itself. */
  private List<Runnable> earlyEvictions(Object target, Method method, Object[] args) {
    Class<?> targetClass = AopProxyUtils.ultimateTargetClass(target);
    Collection<CacheOperation> operations = getCacheOperationSource().getCacheOperations(method, targetClass);
    if (operations == null || !operations.stream().allMatch(CacheEvictOperation.class::isInstance)) {
      return List.of();
    }
    List<Runnable> evictions = new ArrayList<>();
    for (CacheOperation operation : operations) {
      if (operation instanceof CacheEvictOperation evict && evict.isBeforeInvocation()) {
        Call call = new Call(getCacheOperationMetadata(evict, method, targetClass), args, target);
        Object key = evict.isCacheWide() ? null : call.keyInAdvance();
        for (Cache cache : call.caches(CacheguardCache.class)) {
          if (key != null) {
            evictions.add(() -> doEvict(cache, key, false));
          } else if (evict.isCacheWide() && call.mayApply()) {
            evictions.add(() -> doClear(cache, false));
          }
        }
      }
    }
    return evictions;
  }

  @Override
  protected Object invokeOperation(CacheOperationInvoker method) {
    TypedCache.Outage outage = TypedCache.OUTAGE.get();
    if (outage == null) {
      return method.invoke();
    }
    TypedCache.OUTAGE.remove();
    long deadline = System.nanoTime() + outage.entries().settings().maxWait().toNanos();
    return outage.entries().cacheguard().withPermit(LoaderScope.current(), outage.key(), deadline, method::invoke);
  }

  private ResolvableType type(CacheOperationInvocationContext<?> call) {
    return types.computeIfAbsent(new MethodClassKey(call.getMethod(), call.getTarget().getClass()), key -> {
      Class<?> target = AopProxyUtils.ultimateTargetClass(call.getTarget());
      Method method = AopUtils.getMostSpecificMethod(call.getMethod(), target);
      return stored(ResolvableType.forMethodParameter(new MethodParameter(method, -1).withContainingClass(target)));
    });
  }

  /** Spring caches what is inside an Optional, a future or a Mono, and a Flux as a list. */
  private static ResolvableType stored(ResolvableType returned) {
    Class<?> wrapper = returned.toClass();
    if (wrapper == Optional.class || wrapper == CompletableFuture.class) {
      return returned.getGeneric();
    }
    ReactiveAdapter reactive = ReactiveAdapterRegistry.getSharedInstance().getAdapter(wrapper);
    if (reactive == null) {
      return returned;
    }
    return reactive.isMultiValue() ? ResolvableType.forClassWithGenerics(List.class, returned.getGeneric())
        : returned.getGeneric();
  }

  /** One operation of one call, with access to what Spring keeps protected. */
  private final class Call extends CacheOperationContext {
    Call(CacheOperationMetadata metadata, Object[] args, Object target) {
      super(metadata, args, target);
    }

    <C> List<C> caches(Class<C> kind) {
      return getCaches().stream().filter(kind::isInstance).map(kind::cast).toList();
    }

    boolean mayApply() {
      return getOperation().getCondition().contains("#result") || isConditionPassing(null);
    }

    /** Null if the operation doesn't apply, or if its key depends on what the method does. */
    Object keyInAdvance() {
      try {
        return !getOperation().getKey().contains("#result") && mayApply() ? generateKey(null) : null;
      } catch (RuntimeException e) {
        return null; // If it still fails after the method, Spring reports it.
      }
    }
  }
}
